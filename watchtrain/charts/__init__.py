"""Charts as grids of character cells. Pure: arrays in, cells out."""
