#include <fmt/core.h>

#include "base/log.hpp"
#include "base/text.hpp"
#include "ctl/command.hpp"
#include "ctl/json.hpp"
#include "ctl/table.hpp"
#include "edf/edf.hpp"

namespace brolga::ctl {

namespace {

bool as_json = false;

int list() {
    const edf::Context context = edf::current_context();
    const edf::Site site = edf::load_site(edf::default_site_directory(context.variables));
    Json entries = Json::array();
    std::vector<std::vector<std::string>> rows{{"NAME", "IMAGE", "FILE"}};
    for (const auto& [name, path] : edf::list(context, site)) {
        Json entry{{"name", name}, {"path", path}, {"image", nullptr}, {"error", nullptr}};
        std::string image = "-";
        try {
            if (const auto setting = edf::preview(edf::load(path, context, site)).image) {
                entry["image"] = image = setting->value;
            }
        } catch (const Error& error) {
            entry["error"] = error.what();
            image = "(has errors)";
        }
        entries.push_back(entry);
        rows.push_back({name, image, path});
    }
    if (as_json) {
        print_json(entries);
    } else if (entries.empty()) {
        log::info("there is no NAME.toml in " + joined(edf::search_path(context, site), ", "));
    } else {
        print_table(rows);
    }
    return 0;
}

const Registration registration({
    .name = "list",
    .aliases = {"ls"},
    .group = "Environments",
    .summary = "List the EDFs that can be used by name",
    .examples = {"brolga list", "EDF_PATH=/project/edf brolga list --json"},
    .arguments = {{"--json", &as_json, "Print a JSON array"}},
    .run = list,
});

}  // namespace
}  // namespace brolga::ctl
