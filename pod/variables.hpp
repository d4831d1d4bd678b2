#pragma once

#include <string>

#include "edf/environment.hpp"
#include "pod/config_maps.hpp"

namespace brolga::pod {

/// A container's "envFrom" and "env", as templates.
edf::Table read_variables(const Yaml& container, const std::string& pod_name,
                          const ConfigMaps& config_maps, Source& source);

/// Kubernetes' text as a template: $(NAME) is one of `variables` or of Slurm's, and otherwise stays
/// as it is, like all that is meant for a shell. $$ is "$".
std::string with_references(std::string_view text, const edf::Table& variables);
/// That, for each word of a command.
std::vector<std::string> words_of(const std::vector<Yaml>& list, const edf::Table& variables);

}  // namespace brolga::pod
