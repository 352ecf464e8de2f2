// Writes a matrix to a Weft mount, and reads an eighth of its columns back.
//
//   cc columns.c $(pkg-config --cflags --libs weft) -o columns && ./columns /mnt/weft/matrix
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <weft.h>

enum { ROWS = 1024, COLUMNS = 2048, WIDTH = COLUMNS / 8, FIRST = 3 * WIDTH };

static float matrix[ROWS][COLUMNS];
static float slice[ROWS][WIDTH];

static void check(int64_t result) {
  if (result >= 0) return;
  fprintf(stderr, "columns: %s\n", weft_error());
  exit(1);
}

int main(int argc, char** argv) {
  if (argc != 2) {
    fprintf(stderr, "usage: columns FILE\n");
    return 2;
  }
  for (int i = 0; i < ROWS * COLUMNS; ++i) matrix[i / COLUMNS][i % COLUMNS] = (float)i;

  weft_file file;
  weft_buffer whole, part;
  check(weft_open(0, argv[1], O_RDWR | O_CREAT | O_TRUNC, 0666, &file));
  check(weft_register(matrix, sizeof matrix, WEFT_SOURCE_ONLY, &whole));
  check(weft_write(file, 0, whole, 0, sizeof matrix));
  check(weft_sync(file));

  check(weft_register(slice, sizeof slice, 0, &part));
  const weft_request request = {.operation = WEFT_READ,
                                .file = file,
                                .buffer = part,
                                .offset = FIRST * sizeof(float),
                                .length = sizeof slice[0],
                                .count = ROWS,
                                .stride = sizeof matrix[0]};
  weft_queue queue;
  weft_completion completion;
  check(weft_queue_create(1, &queue));
  check(weft_submit(queue, &request, 1));
  check(weft_wait(queue, &completion, 1, 1, -1));
  check(completion.result);

  int wrong = 0;
  for (int row = 0; row < ROWS; ++row) {
    wrong += memcmp(slice[row], &matrix[row][FIRST], sizeof slice[row]) != 0;
  }
  printf("read %lld bytes; %d rows are wrong\n", (long long)completion.result, wrong);

  check(weft_queue_destroy(queue));
  check(weft_unregister(part));
  check(weft_unregister(whole));
  check(weft_close(file));
  return wrong != 0;
}
