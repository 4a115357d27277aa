"""Reading Excel workbooks, and adding columns to them with everything else unchanged.

Rows and columns are numbered from 1, as in Excel. Section numbers refer to ECMA-376, the standard
of the format.
"""
