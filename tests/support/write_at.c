/* Each MPI rank writes its own interleaved blocks of a file with independent transfers.
 * Usage: write_at FILE BLOCKS. Element i of the file, an int, becomes i + 1. */
#include <mpi.h>
#include <stdlib.h>

enum { BLOCK = 37 };

int main(int argc, char **argv) {
    int rank, ranks, values[BLOCK];
    MPI_File file;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
    MPI_File_open(MPI_COMM_WORLD, argv[1], MPI_MODE_WRONLY, MPI_INFO_NULL, &file);
    for (int block = rank; block < atoi(argv[2]); block += ranks) {
        for (int i = 0; i < BLOCK; i++) {
            values[i] = block * BLOCK + i + 1;
        }
        MPI_File_write_at(file, block * sizeof values, values, BLOCK, MPI_INT, MPI_STATUS_IGNORE);
    }
    MPI_File_close(&file);
    return MPI_Finalize();
}
