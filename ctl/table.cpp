#include "ctl/table.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include "base/log.hpp"

namespace brolga::ctl {

void print_table(const std::vector<std::vector<std::string>>& rows) {
    std::vector<size_t> widths;
    for (const auto& row : rows) {
        widths.resize(std::max(widths.size(), row.size()));
        for (size_t column = 0; column < row.size(); ++column) {
            widths[column] = std::max(widths[column], row[column].size());
        }
    }
    bool highlight = wants_colour(STDOUT_FILENO);
    for (const auto& row : rows) {
        std::string line;
        for (size_t column = 0; column < row.size(); ++column) {
            line += fmt::format("{:{}}  ", row[column], widths[column]);
        }
        line.erase(line.find_last_not_of(' ') + 1);
        fmt::print("{}\n", paint(line, Colour::bold, highlight));
        highlight = false;
    }
}

}  // namespace brolga::ctl
