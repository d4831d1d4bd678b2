#include "ctl/images/lookup.hpp"

#include "base/error.hpp"
#include "base/text.hpp"

namespace brolga::ctl {

Lookup look_up(const std::string& word, const std::vector<parallax::Store>& stores,
               const Variables& variables) {
    std::string wanted = word;
    // A second round follows a name that points into an earlier store.
    for (int round = 0; round < 2; ++round) {
        for (const parallax::Store& store : stores) {
            const parallax::Listing listing = parallax::list_store(store, time(nullptr));
            const parallax::Selection chosen = select(listing, wanted, variables);
            Lookup found{store};
            for (const parallax::ListedImage* image : chosen.images) {
                found.images.push_back(*image);
            }
            if (!found.images.empty()) {
                return found;
            }
            wanted = chosen.names.empty() ? wanted : chosen.names[0].digest;
        }
    }
    throw Error("no store has the image " + quote(word), "see \"brolga images\"");
}

}  // namespace brolga::ctl
