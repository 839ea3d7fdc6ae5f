import numpy as np

# Reading makes and drops buffers of a few megabytes: the netCDF library, for one, takes 8 MB to
# recognise each file. glibc gives each back to the system, and faults it in again for the next,
# until it has once freed a larger one. This array is that larger one; its pages are never touched.
np.empty(2**24, "u1")
