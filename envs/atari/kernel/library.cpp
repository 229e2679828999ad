// A program for the CPU: a shared library whose one function `host.cpp` calls for each frame.
#define HAS_PROGRAM
#define PROGRAM extern "C" __attribute__((visibility("default")))
#include "chosen_program.h"
