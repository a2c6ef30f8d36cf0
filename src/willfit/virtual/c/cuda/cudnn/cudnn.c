/* libcudnn's handles, descriptors and small operations. */
#include "cudnn.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

const char *cudnnGetErrorString(void) { return error_text(NOT_SUPPORTED); }
int cudnnGetStream(void *handle, void **stream) { return *stream = NULL, SUCCESS; }

void cudnnGetLastErrorString(char *message, size_t size) {
    if (size) *message = '\0';
}

size_t element_size(int type) {
    enum { FLOAT = 0, DOUBLE = 1 };
    return type == DOUBLE ? 8 : type == FLOAT ? 4 : 2;
}

void used_scratch(const void *workspace, size_t margin) {
    if (workspace) journal("[\"SeenAs\",\"scratch\",[%" PRIuPTR "]]", (uintptr_t)workspace);
    if (margin) journal("[\"Scratch\",%zu]", margin);
}

static int destroy(void *descriptor) { return free(descriptor), SUCCESS; }
SAME_AS(destroy, cudnnBackendDestroyDescriptor, cudnnDestroyTensorDescriptor,
        cudnnDestroyRNNDescriptor, cudnnDestroyRNNDataDescriptor, cudnnDestroyDropoutDescriptor,
        cudnnDestroyCTCLossDescriptor);

/* Batch norm's reserve serves a fused activation, which PyTorch never asks for, and its kernels
   can run without a workspace. */

int cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize(void *handle, int mode, int operations,
                                                             void *x, void *z, void *y, void *scale,
                                                             void *activation, size_t *size) {
    return *size = 0, SUCCESS;
}

int cudnnGetBatchNormalizationBackwardExWorkspaceSize(void *handle, int mode, int operations,
                                                      void *x, void *y, void *dy, void *dz,
                                                      void *dx, void *scale, void *activation,
                                                      size_t *size) {
    return *size = 0, SUCCESS;
}

int cudnnGetBatchNormalizationTrainingExReserveSpaceSize(void *handle, int mode, int operations,
                                                         void *activation, void *x, size_t *size) {
    return *size = 0, SUCCESS;
}

int cudnnCreateTensorDescriptor(struct legacy_tensor **tensor) {
    return (*tensor = calloc(1, sizeof **tensor)) ? SUCCESS : CUDNN_NOT_SUPPORTED;
}

int cudnnSetTensorNdDescriptor(struct legacy_tensor *tensor, int type, int rank,
                               const int sizes[]) {
    tensor->type = type;
    for (int i = 0; i < 3; i++) tensor->shape[i] = i < rank ? sizes[i] : 1;
    return SUCCESS;
}

int cudnnGetTensorNdDescriptor(const struct legacy_tensor *tensor, int requested, int *type,
                               int *rank, int sizes[], int strides[]) {
    if (requested < 3) return refuse(__func__, CUDNN_NOT_SUPPORTED);
    const int *shape = tensor->shape;
    *type = tensor->type;
    *rank = 3;
    memcpy(sizes, shape, sizeof(int[3]));
    memcpy(strides, (int[]){shape[1] * shape[2], shape[2], 1}, sizeof(int[3]));
    return SUCCESS;
}

DO_NOTHING(cudnnGraphVersionCheck, cudnnOpsVersionCheck, cudnnCnnVersionCheck, cudnnAdvVersionCheck,
           cudnnOpsInferVersionCheck, cudnnOpsTrainVersionCheck, cudnnCnnInferVersionCheck,
           cudnnCnnTrainVersionCheck, cudnnAdvInferVersionCheck, cudnnAdvTrainVersionCheck,
           cudnnDestroy, cudnnSetStream, cudnnBackendFinalize,
           cudnnBatchNormalizationForwardInference, cudnnBatchNormalizationForwardTrainingEx,
           cudnnBatchNormalizationBackwardEx, cudnnSetSpatialTransformerNdDescriptor,
           cudnnDestroySpatialTransformerDescriptor, cudnnSpatialTfGridGeneratorForward,
           cudnnSpatialTfGridGeneratorBackward, cudnnSpatialTfSamplerForward,
           cudnnSpatialTfSamplerBackward);

MAKE_HANDLE(cudnnCreate, cudnnCreateSpatialTransformerDescriptor);
