"""Evaluate methods on splits of a labeled table. Only this layer and above see hidden labels."""
