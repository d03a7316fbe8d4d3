/* sqlite SCRIPT: runs the script on a database in memory, and prints its rows. */
#include <stdio.h>

#include "sqlite3.h"

static int print_row(void* unused, int count, char** values, char** names) {
  (void)unused;
  (void)names;
  for (int i = 0; i < count; ++i) printf("%s%c", values[i] ? values[i] : "", i + 1 < count ? '|' : '\n');
  return 0;
}

int main(int argc, char** argv) {
  static char script[1 << 16];
  FILE* file = argc == 2 ? fopen(argv[1], "r") : NULL;
  if (!file || !fread(script, 1, sizeof script - 1, file) || !feof(file)) return 2;
  sqlite3* database;
  int failed = sqlite3_open(":memory:", &database) || sqlite3_exec(database, script, print_row, NULL, NULL);
  if (failed) fprintf(stderr, "%s\n", sqlite3_errmsg(database));
  sqlite3_close(database);
  return failed;
}
