/* libcusparse. Its buffers' sizes are private, so these are estimates. The caller
   allocates the estimate, and the range allows for twice as much. */
#include "virtual.h"

#include <limits.h>
#include <stdlib.h>

#define SPARSE(name) EACH_TYPE(cusparse, name)

enum { ALLOCATION_FAILED = 2, INDEX = sizeof(int32_t) };

static int ask_for(size_t bytes, size_t *size) {
    may_take_more(2 * bytes);
    return *size = larger(bytes, 1), SUCCESS;
}

/* Descriptors */

struct matrix {
    size_t rows, columns, entries, element_size;
};

static int describe(struct matrix **matrix, size_t rows, size_t columns, size_t entries, int type) {
    if (!(*matrix = malloc(sizeof **matrix))) return ALLOCATION_FAILED;
    return **matrix = (struct matrix){rows, columns, entries, data_type_size(type)}, SUCCESS;
}

int cusparseCreateCsr(struct matrix **matrix, int64_t rows, int64_t columns, int64_t entries,
                      void *offsets, void *indices, void *values, int offset_type, int index_type,
                      int base, int type) {
    return describe(matrix, rows, columns, entries, type);
}
SAME_AS(cusparseCreateCsr, cusparseCreateCsc, cusparseCreateConstCsr, cusparseCreateConstCsc);

int cusparseCreateCoo(struct matrix **matrix, int64_t rows, int64_t columns, int64_t entries,
                      void *row_indices, void *column_indices, void *values, int index_type,
                      int base, int type) {
    return describe(matrix, rows, columns, entries, type);
}
SAME_AS(cusparseCreateCoo, cusparseCreateConstCoo);

int cusparseCreateDnMat(struct matrix **matrix, int64_t rows, int64_t columns, int64_t leading,
                        void *values, int type) {
    return describe(matrix, rows, columns, rows * columns, type);
}
SAME_AS(cusparseCreateDnMat, cusparseCreateConstDnMat);

int cusparseCreateDnVec(struct matrix **vector, int64_t length, void *values, int type) {
    return describe(vector, length, 1, length, type);
}
SAME_AS(cusparseCreateDnVec, cusparseCreateConstDnVec);

static int destroy(struct matrix *matrix) { return free(matrix), SUCCESS; }
SAME_AS(destroy, cusparseDestroySpMat, cusparseDestroyDnMat, cusparseDestroyDnVec);

int cusparseSpMatGetSize(struct matrix *matrix, int64_t *rows, int64_t *columns, int64_t *entries) {
    return *rows = matrix->rows, *columns = matrix->columns, *entries = matrix->entries, SUCCESS;
}

/* With a dense operand. A product shares rows out among blocks; a solver keeps a sorted copy. */

static size_t partition(struct matrix *a) { return (a->rows + a->entries / 32) * INDEX; }
static size_t copy_of(struct matrix *a) {
    return a->entries * (a->element_size + INDEX) + a->rows * INDEX;
}

int cusparseSpMV_bufferSize(void *handle, int operation, void *alpha, struct matrix *a, void *x,
                            void *beta, void *y, int type, int algorithm, size_t *size) {
    return ask_for(partition(a), size);
}

int cusparseSpMM_bufferSize(void *handle, int a_operation, int b_operation, void *alpha,
                            struct matrix *a, void *b, void *beta, void *c, int type, int algorithm,
                            size_t *size) {
    return ask_for(partition(a), size);
}

int cusparseSDDMM_bufferSize(void *handle, int a_operation, int b_operation, void *alpha, void *a,
                             void *b, void *beta, struct matrix *c, int type, int algorithm,
                             size_t *size) {
    return ask_for(partition(c), size);
}

int cusparseSpSV_bufferSize(void *handle, int operation, void *alpha, struct matrix *a,
                            struct matrix *x, void *y, int type, int algorithm, void *plan,
                            size_t *size) {
    return ask_for(copy_of(a) + x->entries * x->element_size, size);
}

int cusparseSpSM_bufferSize(void *handle, int a_operation, int b_operation, void *alpha,
                            struct matrix *a, struct matrix *b, void *c, int type, int algorithm,
                            void *plan, size_t *size) {
    return ask_for(copy_of(a) + b->entries * b->element_size, size);
}

/* The product of two sparse matrices. Its size follows from where their entries are, which is not
   known. A small one is taken at its largest; for the rest, even spreading gives a likely figure,
   and the verdict is withheld. */

enum { MOST_PRODUCTS_ASSUMED = 1 << 20 };

static size_t most_products(struct matrix *a, struct matrix *b) {
    return smaller(a->entries * smaller(b->entries, b->columns), b->entries * a->rows);
}

static size_t products(struct matrix *a, struct matrix *b) {
    size_t most = most_products(a, b);
    if (most <= MOST_PRODUCTS_ASSUMED) return most;
    return (double)a->entries * b->entries / b->rows;
}

int cusparseSpGEMM_workEstimation(void *handle, int a_operation, int b_operation, void *alpha,
                                  struct matrix *a, void *b, void *beta, void *c, int type,
                                  int algorithm, void *plan, size_t *size, void *buffer) {
    return buffer ? launch_kernel() : ask_for((a->rows + a->entries) * INDEX, size);
}

int cusparseSpGEMM_compute(void *handle, int a_operation, int b_operation, void *alpha,
                           struct matrix *a, struct matrix *b, void *beta, struct matrix *c,
                           int type, int algorithm, void *plan, size_t *size, void *buffer) {
    if (!buffer) return ask_for(products(a, b) * 2 * (c->element_size + 2 * INDEX), size);
    if (most_products(a, b) > MOST_PRODUCTS_ASSUMED)
        note("unknown-shape", current_site(false), "");
    c->entries = smaller(products(a, b), c->rows * c->columns);
    return launch_kernel();
}

/* A sum is taken at its largest: no two entries meet. */

int cusparseXcsrgeam2Nnz(void *handle, int m, int n, void *a, int a_entries, void *a_offsets,
                         void *a_indices, void *b, int b_entries, void *b_offsets, void *b_indices,
                         void *c, void *c_offsets, int *entries) {
    int most = smaller(smaller((size_t)a_entries + b_entries, (size_t)m * n), INT_MAX);
    journal("[\"Guess\",%d,%d,%d]", current_site(false), most, most);
    return *entries = most, launch_kernel();
}

static int sum_buffer(void *handle, int m, int n, void *alpha, void *a, int a_entries,
                      void *a_values, void *a_offsets, void *a_indices, void *beta, void *b,
                      int b_entries, void *b_values, void *b_offsets, void *b_indices, void *c,
                      void *c_values, void *c_offsets, void *c_indices, size_t *size) {
    return ask_for(((size_t)m + a_entries + b_entries) * INDEX, size);
}
SAME_AS(sum_buffer, SPARSE(csrgeam2_bufferSizeExt));

/* A radix sort keeps two more copies of its keys and of its permutation. */
static int sort_buffer(void *handle, int m, int n, int entries, void *rows, void *columns,
                       size_t *size) {
    return ask_for((size_t)entries * 4 * INDEX, size);
}
SAME_AS(sort_buffer, cusparseXcoosort_bufferSizeExt, cusparseXcsrsort_bufferSizeExt,
        cusparseXcscsort_bufferSizeExt);

/* Solvers for matrices of blocks. None is singular. */

static int block_vector_buffer(void *handle, int direction, int operation, int rows, int blocks,
                               void *a, void *values, void *offsets, void *indices, int block_size,
                               void *plan, int *size) {
    size_t bytes;
    ask_for(smaller(((size_t)rows * block_size + blocks) * 4 * INDEX, INT_MAX), &bytes);
    return *size = bytes, SUCCESS;
}
SAME_AS(block_vector_buffer, SPARSE(bsrsv2_bufferSize));

static int block_matrix_buffer(void *handle, int direction, int a_operation, int b_operation,
                               int rows, int columns, int blocks, void *a, void *values,
                               void *offsets, void *indices, int block_size, void *plan,
                               int *size) {
    return block_vector_buffer(handle, direction, a_operation, rows, blocks, a, values, offsets,
                               indices, block_size, plan, size);
}
SAME_AS(block_matrix_buffer, SPARSE(bsrsm2_bufferSize));

static int no_zero_pivot(void *handle, void *plan, int *row) { return *row = -1, SUCCESS; }
SAME_AS(no_zero_pivot, cusparseXbsrsv2_zeroPivot, cusparseXbsrsm2_zeroPivot);

LAUNCH_KERNEL(cusparseSpMV, cusparseSpMM, cusparseSpMM_preprocess, cusparseSDDMM,
              cusparseSDDMM_preprocess, cusparseSpSV_analysis, cusparseSpSV_solve,
              cusparseSpSM_analysis, cusparseSpSM_solve, cusparseSpGEMM_copy, SPARSE(csrgeam2),
              SPARSE(bsrmm), SPARSE(bsrmv), SPARSE(bsrsv2_analysis), SPARSE(bsrsv2_solve),
              SPARSE(bsrsm2_analysis), SPARSE(bsrsm2_solve), cusparseXcoo2csr, cusparseXcsr2coo,
              cusparseXcoosortByRow, cusparseXcoosortByColumn, cusparseXcsrsort, cusparseXcscsort,
              cusparseCreateIdentityPermutation);

DO_NOTHING(cusparseDestroy, cusparseSetStream, cusparseSetPointerMode, cusparseDestroyMatDescr,
           cusparseSetMatType, cusparseSetMatDiagType, cusparseSetMatFillMode,
           cusparseSetMatIndexBase, cusparseSpMatSetAttribute, cusparseCsrSetPointers,
           cusparseCsrSetStridedBatch, cusparseCooSetStridedBatch, cusparseDnMatSetStridedBatch,
           cusparseSpGEMM_destroyDescr, cusparseSpSV_destroyDescr, cusparseSpSM_destroyDescr,
           cusparseDestroyBsrsv2Info, cusparseDestroyBsrsm2Info);

MAKE_HANDLE(cusparseCreate, cusparseCreateMatDescr, cusparseSpGEMM_createDescr,
            cusparseSpSV_createDescr, cusparseSpSM_createDescr, cusparseCreateBsrsv2Info,
            cusparseCreateBsrsm2Info);
