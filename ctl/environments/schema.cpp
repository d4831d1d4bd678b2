#include <fmt/core.h>

#include "base/fd.hpp"
#include "base/layout.hpp"
#include "ctl/command.hpp"
#include "edf/limits.hpp"

namespace brolga::ctl {

namespace {

int schema() {
    fmt::print("{}",
               read_file(installed_path("share/brolga/edf.schema.json"), edf::limits::file_bytes));
    return 0;
}

const Registration registration({
    .name = "schema",
    .group = "Environments",
    .summary = "Print the JSON Schema with which editors complete and check EDFs",
    .examples = {"brolga schema > ~/.edf/edf.schema.json"},
    .run = schema,
});

}  // namespace
}  // namespace brolga::ctl
