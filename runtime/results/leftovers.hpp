#pragma once

#include <functional>
#include <string>

#include "runtime/common/container.hpp"

namespace brolga::runtime {

/// At the end of a step that started in `working_directory`: keeps the leftovers and says where,
/// and says so if the layer is full. Throws if there are files that could not be kept.
void keep_leftovers(const join::Step& step, const Container& container,
                    const std::string& working_directory,
                    const std::function<void()>& before_writing);

}  // namespace brolga::runtime
