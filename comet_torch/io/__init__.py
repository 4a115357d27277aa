"""Reading tables from files, and writing labeled copies in the same format.

`formats` reads a file into a `Sheet` of cells, `raw_table` finds its target and data rows, and
`table` parses those into features and labels.
"""
