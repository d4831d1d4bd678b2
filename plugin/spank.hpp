#pragma once

// spank.h leaves the callbacks' declarations outside its own extern "C".
extern "C" {
#include <slurm/spank.h>
}
