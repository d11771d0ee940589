"""The way of one image through detection, planning, drawing and checking."""
