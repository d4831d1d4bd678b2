#pragma once

#include <functional>

#include "base/process.hpp"
#include "runtime/common/container.hpp"

namespace brolga::runtime {

/// A child that ends with this process.
Process fork_worker(const std::function<int()>& body);

/// Does `work` in a child that has entered the keeper's namespaces, where every file of the
/// container can be read and no mount hides any. Throws its failure.
void work_beside_keeper(const Container& container, const std::function<void()>& work,
                        const std::function<void()>& if_slow = {});

}  // namespace brolga::runtime
