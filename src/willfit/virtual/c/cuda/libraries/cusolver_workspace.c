/* How much workspace libcusolver asks for. The real sizes are private, so these are estimates.
   The caller allocates the estimate, and the range allows for twice as much. */
#include "virtual.h"

#include <limits.h>

enum { SOLVER_INVALID_VALUE = 3, PANEL = 256, TILE = 32 };

/* The formulas, in elements. */

static size_t panels(size_t m, size_t n) { return (m + n) * smaller(smaller(m, n), PANEL); }
static size_t tiled(size_t m, size_t n) { return round_up(m, TILE) * round_up(n, TILE); }
static size_t lu(size_t m, size_t n) { return m * n; }
static size_t cholesky(size_t n) { return n * TILE; }
static size_t symmetric_eigen(size_t n) { return 3 * n * n + panels(n, n); }
static size_t jacobi_eigen(size_t n) { return tiled(n, n) + n * n + 2 * n + 1; }
static size_t general_eigen(size_t n) { return 4 * n * n + panels(n, n); }

/* Each matrix of the batch takes this much however small it is. */
static size_t batched_eigen(size_t n) { return symmetric_eigen(n) + (64 << 10); }

static size_t svd(size_t m, size_t n) {
    size_t k = smaller(m, n);
    return tiled(m, n) + tiled(k, k) + panels(m, n);
}

static size_t approximate_svd(size_t m, size_t n) { return 4 * m * n + 4 * tiled(n, n); }

/* The older calls count elements, in an int, and have one name for each type. */

static int ask_for_elements(size_t elements, size_t element_size, int *size) {
    if (elements > INT_MAX) return SOLVER_INVALID_VALUE;
    may_take_more(2 * elements * element_size);
    return *size = larger(elements, 1), SUCCESS;
}

#define TYPED(name, element_size, elements, ...)                                                   \
    int cusolverDn##name##_bufferSize(void *handle, __VA_ARGS__) {                                 \
        return ask_for_elements(elements, element_size, size);                                     \
    }
#define WORKSPACE(real, complex, ...)                                                              \
    TYPED(S##real, 4, __VA_ARGS__)                                                                 \
    TYPED(D##real, 8, __VA_ARGS__)                                                                 \
    TYPED(C##complex, 8, __VA_ARGS__)                                                              \
    TYPED(Z##complex, 16, __VA_ARGS__)

/* clang-format off */
WORKSPACE(getrf, getrf, lu(m, n), int m, int n, void *a, int lda, int *size)
WORKSPACE(potrf, potrf, cholesky(n), int fill, int n, void *a, int lda, int *size)
WORKSPACE(potri, potri, lu(n, n), int fill, int n, void *a, int lda, int *size)
WORKSPACE(sytrf, sytrf, panels(n, n), int n, void *a, int lda, int *size)
WORKSPACE(geqrf, geqrf, panels(m, n), int m, int n, void *a, int lda, int *size)
WORKSPACE(orgqr, ungqr, panels(m, n), int m, int n, int k, void *a, int lda, void *tau, int *size)
WORKSPACE(ormqr, unmqr, panels(m, larger(n, k)), int side, int operation, int m, int n, int k,
          void *a, int lda, void *tau, void *c, int ldc, int *size)
WORKSPACE(syevd, heevd, symmetric_eigen(n), int job, int fill, int n, void *a, int lda, void *w,
          int *size)
WORKSPACE(syevj, heevj, jacobi_eigen(n), int job, int fill, int n, void *a, int lda, void *w,
          int *size)
WORKSPACE(syevjBatched, heevjBatched, batch * jacobi_eigen(n), int job, int fill, int n, void *a,
          int lda, void *w, int *size, void *options, int batch)
WORKSPACE(gesvd, gesvd, svd(m, n), int m, int n, int *size)
WORKSPACE(gesvdj, gesvdj, svd(m, n), int job, int economy, int m, int n, void *a, int lda, void *s,
          void *u, int ldu, void *v, int ldv, int *size)
WORKSPACE(gesvdjBatched, gesvdjBatched, batch * jacobi_eigen(larger(m, n)), int job, int m, int n,
          void *a, int lda, void *s, void *u, int ldu, void *v, int ldv, int *size, void *options,
          int batch)
WORKSPACE(gesvdaStridedBatched, gesvdaStridedBatched, batch * approximate_svd(m, n), int job,
          int rank, int m, int n, void *a, int lda, int64_t a_stride, void *s, int64_t s_stride,
          void *u, int ldu, int64_t u_stride, void *v, int ldv, int64_t v_stride, int *size,
          int batch)
/* clang-format on */

/* The 64-bit calls count bytes, on the card and on the host. */

static int ask_for_bytes(size_t elements, int type, size_t *device, size_t *host) {
    *device = elements * data_type_size(type), *host = 0;
    may_take_more(2 * *device);
    return SUCCESS;
}

int cusolverDnXgetrf_bufferSize(void *handle, void *options, int64_t m, int64_t n, int type,
                                void *a, int64_t lda, int compute, size_t *device, size_t *host) {
    return ask_for_bytes(lu(m, n), type, device, host);
}

int cusolverDnXpotrf_bufferSize(void *handle, void *options, int fill, int64_t n, int type, void *a,
                                int64_t lda, int compute, size_t *device, size_t *host) {
    return ask_for_bytes(cholesky(n), type, device, host);
}

int cusolverDnXsytrs_bufferSize(void *handle, int fill, int64_t n, int64_t columns, int type,
                                void *a, int64_t lda, void *pivots, int b_type, void *b,
                                int64_t ldb, size_t *device, size_t *host) {
    return ask_for_bytes(n * columns, type, device, host);
}

int cusolverDnXgeqrf_bufferSize(void *handle, void *options, int64_t m, int64_t n, int type,
                                void *a, int64_t lda, int tau_type, void *tau, int compute,
                                size_t *device, size_t *host) {
    return ask_for_bytes(panels(m, n), type, device, host);
}

int cusolverDnXsyevd_bufferSize(void *handle, void *options, int job, int fill, int64_t n, int type,
                                void *a, int64_t lda, int w_type, void *w, int compute,
                                size_t *device, size_t *host) {
    return ask_for_bytes(symmetric_eigen(n), type, device, host);
}

int cusolverDnXsyevBatched_bufferSize(void *handle, void *options, int job, int fill, int64_t n,
                                      int type, void *a, int64_t lda, int w_type, void *w,
                                      int compute, size_t *device, size_t *host, int64_t batch) {
    return ask_for_bytes(batch * batched_eigen(n), type, device, host);
}

int cusolverDnXgeev_bufferSize(void *handle, void *options, int left_job, int right_job, int64_t n,
                               int type, void *a, int64_t lda, int w_type, void *w, int left_type,
                               void *left, int64_t ldl, int right_type, void *right, int64_t ldr,
                               int compute, size_t *device, size_t *host) {
    return ask_for_bytes(general_eigen(n), type, device, host);
}
