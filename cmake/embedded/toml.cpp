// The parts of toml++ that are not in its headers.
#define TOML_IMPLEMENTATION
#include <toml++/toml.h>
