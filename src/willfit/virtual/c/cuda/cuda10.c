/* Where CUDA 10.0 and cuDNN 7 differ from their successors, for TensorFlow 1.15. by_name.c tries
   these names first. None of NVIDIA's libraries lies behind them, so versions are answered too. */
#include "virtual.h"

int cuda10_cuDeviceComputeCapability(int *major, int *minor) {
    return *major = card.capability / 10, *minor = card.capability % 10, SUCCESS;
}

int cuda10_cudnnGetProperty(int part, int *value) {
    return *value = (int[]){7, 6, 5}[part % 3], SUCCESS;
}

int cuda10_cublasGetVersion_v2(void *handle, int *version) { return *version = 10000, SUCCESS; }

int cuda10_cudnnGetConvolutionForwardAlgorithm(void *handle, void *x, void *w, void *convolution,
                                               void *y, int preference, size_t most,
                                               int *algorithm) {
    return *algorithm = 0, SUCCESS;
}
SAME_AS(cuda10_cudnnGetConvolutionForwardAlgorithm, cuda10_cudnnGetConvolutionBackwardDataAlgorithm,
        cuda10_cudnnGetConvolutionBackwardFilterAlgorithm);
