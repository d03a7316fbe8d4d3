#include "tool/commands/all.h"

int main(int argc, char** argv) { return tally::cli::run_command_line(tally::all_commands(), argc, argv); }
