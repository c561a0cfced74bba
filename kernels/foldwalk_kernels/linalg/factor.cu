#include "linalg/team.cuh"

// A block is ACROSS × ACROSS threads, and each holds every ACROSS-th row and column in registers.
#define OWN (SIDE / ACROSS)
#define EACH(i) _Pragma("unroll 4") for (int i = 0; i < OWN; ++i)
#define ROW (int)(i * ACROSS + threadIdx.x / ACROSS)
#define COLUMN (int)(j * ACROSS + threadIdx.x % ACROSS)

// Gaussian elimination of [A | I] in one square: the Schur complement stays on and above the
// diagonal, and the inverse of the unit lower factor grows below it. A block takes one matrix.
// By symmetry a step needs only the pivot's row.
extern "C" __global__ void __launch_bounds__(ACROSS * ACROSS, 2)
invert_factors(double* stack, i64 between, i64 down, i64 side) {
    __shared__ double lines[2][SIDE], pivots[SIDE];
    double* matrix = stack + blockIdx.x * between;
    const int size = side, stride = down;
    double own[OWN][OWN];
    EACH(i) EACH(j) own[i][j] = ROW < size && COLUMN < size ? matrix[ROW * stride + COLUMN] : 0;
    for (int pivot = 0; pivot < size; ++pivot) {
        double* line = lines[pivot % 2];  // slower threads may still read the other one
        EACH(i) if (ROW == pivot) EACH(j) line[COLUMN] = own[i][j];
        team_wait();
        if (threadIdx.x == 0) pivots[pivot] = line[pivot];
        const double inverse = -1 / line[pivot];
        double above[OWN];
        EACH(j) above[j] = line[COLUMN];
        EACH(i) if (ROW > pivot) {
            const double factor = line[ROW] * inverse;
            EACH(j) own[i][j] = COLUMN == pivot ? factor : fma(factor, above[j], own[i][j]);
        }
    }
    team_wait();
    SHARED_OUT(row, size) pivots[row] = pivots[row] > 0 ? 1 / sqrt(pivots[row]) : MISSING;
    team_wait();
    EACH(i) EACH(j) if (ROW < size && COLUMN < size)
        matrix[ROW * stride + COLUMN] =
            COLUMN < ROW ? pivots[ROW] * own[i][j] : COLUMN == ROW ? pivots[ROW] : 0;
}
