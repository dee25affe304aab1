"""The dashboard. Pages draw into a canvas of cells, and one Textual widget shows the canvas."""
