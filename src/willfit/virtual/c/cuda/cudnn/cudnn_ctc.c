/* cuDNN's CTC loss. Its descriptor is the length of the longest label that it will be given. */
#include "cudnn.h"

#include <stdlib.h>

int cudnnCreateCTCLossDescriptor(int **longest) {
    return (*longest = calloc(1, sizeof **longest)) ? SUCCESS : CUDNN_NOT_SUPPORTED;
}

int cudnnSetCTCLossDescriptor_v9(int *longest, int type, int normalisation, int gradients,
                                 int length) {
    return *longest = length, SUCCESS;
}
SAME_AS(cudnnSetCTCLossDescriptor_v9, cudnnSetCTCLossDescriptor_v8);

/* The real layout is private. The algorithm needs the softmax of its input, and a forward and a
   backward table over the label with its blanks. */
static size_t workspace_bytes(const struct legacy_tensor *input, int longest) {
    size_t frames = (size_t)input->shape[0] * input->shape[1], classes = input->shape[2];
    return frames * (classes + 2 * (2 * longest + 1)) * element_size(input->type);
}

int cudnnGetCTCLossWorkspaceSize(void *handle, const struct legacy_tensor *input, void *gradients,
                                 const int *labels, const int *label_lengths,
                                 const int *input_lengths, int algorithm, void *loss,
                                 size_t *size) {
    int longest = 0;
    for (int i = 0; i < input->shape[1]; i++)
        if (label_lengths[i] > longest) longest = label_lengths[i];
    return *size = workspace_bytes(input, longest), SUCCESS;
}

int cudnnGetCTCLossWorkspaceSize_v8(void *handle, int algorithm, const int *longest,
                                    const struct legacy_tensor *input, void *gradients,
                                    size_t *size) {
    return *size = workspace_bytes(input, *longest), SUCCESS;
}

int cudnnCTCLoss(void *handle, void *input_shape, void *input, void *labels, void *label_lengths,
                 void *input_lengths, void *costs, void *gradient_shape, void *gradients,
                 int algorithm, void *loss, void *workspace, size_t size) {
    return used_scratch(workspace, size), SUCCESS;
}

int cudnnCTCLoss_v8(void *handle, int algorithm, void *loss, void *input_shape, void *input,
                    void *labels, void *label_lengths, void *input_lengths, void *costs,
                    void *gradient_shape, void *gradients, size_t size, void *workspace) {
    return used_scratch(workspace, size), SUCCESS;
}

DO_NOTHING(cudnnSetCTCLossDescriptorEx);
