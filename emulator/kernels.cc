// The CUDA source itself, for the host's compiler.
#include "cuda/kernels.cu"
