// The learner's CPU kernels, as one library. rl/device/native.py loads it.
#include "augment.h"
#include "convolve.h"
#include "noise.h"
#include "optimizers.h"
