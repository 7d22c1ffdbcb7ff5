"""SciPy's linear algebra, under the thread budget. Import it from here, and as late as you can.

It is a fifth of a short script's time, and it brings a BLAS of its own.
"""

from scipy import linalg
from scipy.linalg import lapack

from betahat.runtime.threads import serial_blas

__all__ = ["lapack", "linalg"]

serial_blas.find_libraries()
