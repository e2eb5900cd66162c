import os

# The tests run in parallel and on small matrices, where BLAS threads only compete for the cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
