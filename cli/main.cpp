#include "program.h"

int main(int argc, char** argv) { return misrank::cli::run_program({argv + 1, argv + argc}); }
