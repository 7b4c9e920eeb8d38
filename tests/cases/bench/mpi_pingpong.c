/* mpi_pingpong BYTES COUNT: half the mean round trip between two ranks, in microseconds. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv)
{
	if (argc != 3)
		return 2;

	int size = atoi(argv[1]), count = atoi(argv[2]), rank;
	char *message = calloc(1, size);
	double start = 0;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	for (int i = -count / 10 - 5; i < count; i++) {
		if (!i)
			start = MPI_Wtime();
		if (!rank)
			MPI_Send(message, size, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
		MPI_Recv(message, size, MPI_BYTE, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
		if (rank)
			MPI_Send(message, size, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
	}
	if (!rank)
		printf("figure %f\n", (MPI_Wtime() - start) / count / 2 * 1e6);
	MPI_Finalize();
	free(message);
	return 0;
}
