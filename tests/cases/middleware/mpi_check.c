/* Checks every word of a ring exchange and an allreduce, at sizes from 4 B to 4 MiB. */
#include <mpi.h>
#include <stdio.h>

enum { MOST_WORDS = 1 << 20 };

static unsigned mine[MOST_WORDS], received[MOST_WORDS];

static unsigned word(int rank, int count, int i)
{
	return (rank + 1) * 2654435761u + count * 40503u + i;
}

static void expect(const char *operation, int count, int i, unsigned expected)
{
	if (received[i] != expected) {
		fprintf(stderr, "%s of %d words: word %d is %#x, not %#x\n", operation, count, i,
			received[i], expected);
		MPI_Abort(MPI_COMM_WORLD, 1);
	}
}

int main(int argc, char **argv)
{
	int rank, ranks;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	for (int count = 1; count <= MOST_WORDS; count *= 4) {
		int next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks;

		for (int i = 0; i < count; i++)
			mine[i] = word(rank, count, i);
		MPI_Sendrecv(mine, count, MPI_UNSIGNED, next, 0, received, count, MPI_UNSIGNED,
			     previous, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
		for (int i = 0; i < count; i++)
			expect("send", count, i, word(previous, count, i));

		MPI_Allreduce(mine, received, count, MPI_UNSIGNED, MPI_SUM, MPI_COMM_WORLD);
		for (int i = 0; i < count; i++) {
			unsigned sum = 0;

			for (int other = 0; other < ranks; other++)
				sum += word(other, count, i);
			expect("allreduce", count, i, sum);
		}
	}
	MPI_Barrier(MPI_COMM_WORLD);
	if (!rank)
		printf("%d ranks agree up to %zu bytes\n", ranks, sizeof(mine));
	MPI_Finalize();
	return 0;
}
