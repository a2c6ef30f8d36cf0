/* libcusolver's dense routines. Every matrix is regular and every iteration converges. */
#include "virtual.h"

#include <string.h>

static int converge(int *infos, size_t batch) {
    if (infos) set_bytes(infos, 0, batch * sizeof *infos);
    return launch_kernel();
}

/* The older calls have one name for each type. */
#define ROUTINE(real, complex, batch, ...)                                                         \
    static int real(void *handle, __VA_ARGS__) { return converge(info, batch); }                   \
    SAME_AS(real, cusolverDnS##real, cusolverDnD##real, cusolverDnC##complex, cusolverDnZ##complex)

/* clang-format off */
ROUTINE(getrf, getrf, 1, int m, int n, void *a, int lda, void *work, int *pivots, int *info);
ROUTINE(getrs, getrs, 1, int operation, int n, int columns, void *a, int lda, int *pivots, void *b,
        int ldb, int *info);
ROUTINE(potrf, potrf, 1, int fill, int n, void *a, int lda, void *work, int size, int *info);
ROUTINE(potri, potri, 1, int fill, int n, void *a, int lda, void *work, int size, int *info);
ROUTINE(potrs, potrs, 1, int fill, int n, int columns, void *a, int lda, void *b, int ldb,
        int *info);
ROUTINE(potrfBatched, potrfBatched, batch, int fill, int n, void *a, int lda, int *info, int batch);
ROUTINE(potrsBatched, potrsBatched, 1, int fill, int n, int columns, void *a, int lda, void *b,
        int ldb, int *info);
ROUTINE(sytrf, sytrf, 1, int fill, int n, void *a, int lda, int *pivots, void *work, int size,
        int *info);
ROUTINE(geqrf, geqrf, 1, int m, int n, void *a, int lda, void *tau, void *work, int size,
        int *info);
ROUTINE(orgqr, ungqr, 1, int m, int n, int k, void *a, int lda, void *tau, void *work, int size,
        int *info);
ROUTINE(ormqr, unmqr, 1, int side, int operation, int m, int n, int k, void *a, int lda, void *tau,
        void *c, int ldc, void *work, int size, int *info);
ROUTINE(syevd, heevd, 1, int job, int fill, int n, void *a, int lda, void *w, void *work, int size,
        int *info);
ROUTINE(syevj, heevj, 1, int job, int fill, int n, void *a, int lda, void *w, void *work, int size,
        int *info);
ROUTINE(syevjBatched, heevjBatched, batch, int job, int fill, int n, void *a, int lda, void *w,
        void *work, int size, int *info, void *options, int batch);
ROUTINE(gesvd, gesvd, 1, char u_job, char v_job, int m, int n, void *a, int lda, void *s, void *u,
        int ldu, void *v, int ldv, void *work, int size, void *real_work, int *info);
ROUTINE(gesvdj, gesvdj, 1, int job, int economy, int m, int n, void *a, int lda, void *s, void *u,
        int ldu, void *v, int ldv, void *work, int size, int *info);
ROUTINE(gesvdjBatched, gesvdjBatched, batch, int job, int m, int n, void *a, int lda, void *s,
        void *u, int ldu, void *v, int ldv, void *work, int size, int *info, void *options,
        int batch);
/* clang-format on */

static int approximate_svd(void *handle, int job, int rank, int m, int n, void *a, int lda,
                           int64_t a_stride, void *s, int64_t s_stride, void *u, int ldu,
                           int64_t u_stride, void *v, int ldv, int64_t v_stride, void *work,
                           int size, int *info, double *residuals, int batch) {
    if (residuals) memset(residuals, 0, batch * sizeof *residuals);
    return converge(info, batch);
}
SAME_AS(approximate_svd, EACH_TYPE(cusolverDn, gesvdaStridedBatched));

/* The 64-bit calls, most of which end alike. */

#define BUFFERS void *device, size_t device_size, void *host, size_t host_size

int cusolverDnXgetrf(void *handle, void *options, int64_t m, int64_t n, int type, void *a,
                     int64_t lda, void *pivots, int compute, BUFFERS, int *info) {
    return converge(info, 1);
}

int cusolverDnXgetrs(void *handle, void *options, int operation, int64_t n, int64_t columns,
                     int type, void *a, int64_t lda, void *pivots, int b_type, void *b, int64_t ldb,
                     int *info) {
    return converge(info, 1);
}

int cusolverDnXpotrf(void *handle, void *options, int fill, int64_t n, int type, void *a,
                     int64_t lda, int compute, BUFFERS, int *info) {
    return converge(info, 1);
}

int cusolverDnXpotrs(void *handle, void *options, int fill, int64_t n, int64_t columns, int type,
                     void *a, int64_t lda, int b_type, void *b, int64_t ldb, int *info) {
    return converge(info, 1);
}

int cusolverDnXsytrs(void *handle, int fill, int64_t n, int64_t columns, int type, void *a,
                     int64_t lda, void *pivots, int b_type, void *b, int64_t ldb, BUFFERS,
                     int *info) {
    return converge(info, 1);
}

int cusolverDnXgeqrf(void *handle, void *options, int64_t m, int64_t n, int type, void *a,
                     int64_t lda, int tau_type, void *tau, int compute, BUFFERS, int *info) {
    return converge(info, 1);
}

int cusolverDnXsyevd(void *handle, void *options, int job, int fill, int64_t n, int type, void *a,
                     int64_t lda, int w_type, void *w, int compute, BUFFERS, int *info) {
    return converge(info, 1);
}

int cusolverDnXsyevBatched(void *handle, void *options, int job, int fill, int64_t n, int type,
                           void *a, int64_t lda, int w_type, void *w, int compute, BUFFERS,
                           int *info, int64_t batch) {
    return converge(info, batch);
}

int cusolverDnXgeev(void *handle, void *options, int left_job, int right_job, int64_t n, int type,
                    void *a, int64_t lda, int w_type, void *w, int left_type, void *left,
                    int64_t ldl, int right_type, void *right, int64_t ldr, int compute, BUFFERS,
                    int *info) {
    return converge(info, 1);
}

DO_NOTHING(cusolverDnDestroy, cusolverDnSetStream, cusolverDnSetDeterministicMode,
           cusolverDnDestroyParams, cusolverDnSetAdvOptions, cusolverDnDestroyGesvdjInfo,
           cusolverDnXgesvdjSetMaxSweeps, cusolverDnXgesvdjSetSortEig,
           cusolverDnXgesvdjSetTolerance, cusolverDnDestroySyevjInfo, cusolverDnXsyevjSetMaxSweeps,
           cusolverDnXsyevjSetSortEig, cusolverDnXsyevjSetTolerance);

MAKE_HANDLE(cusolverDnCreate, cusolverDnCreateParams, cusolverDnCreateGesvdjInfo,
            cusolverDnCreateSyevjInfo);
