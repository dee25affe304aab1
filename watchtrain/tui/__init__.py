"""The dashboard. Pages draw into a grid of cells, and one Textual widget shows the grid."""
