#include "ctl/stores.hpp"

#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <utility>

#include "base/report.hpp"
#include "base/text.hpp"
#include "parallax/import/search.hpp"
#include "parallax/sarus/sarus_store.hpp"
#include "runtime/common/image_options.hpp"

namespace brolga::ctl {

namespace {

volatile std::sig_atomic_t caught_signal = 0;

void on_signal(int number) {
    caught_signal = number;
    parallax::interrupted = true;
}

}  // namespace

Argument store_argument(std::string* directory, const std::string& instead_of) {
    return {"--store", directory, "Use this store instead of " + instead_of, "DIR"};
}

Argument platform_argument(std::string* platform) {
    return {"--platform", platform, "Take the image for other nodes, such as linux/arm64",
            "PLATFORM"};
}

Argument share_argument(std::string* share) {
    return {
        .names = "--share",
        .value = share,
        .help = "If the store is new: let its directory's group use and change it, or all read it",
        .value_name = "WHO",
        .choices = {"none", "group", "all"}};
}

Argument json_argument(bool* json) {
    return {"--json", json, "Print JSON"};
}

parallax::Options store_options(const std::string& store, const std::string& share) {
    using parallax::Audience;
    const Variables variables = current_variables();
    parallax::Options options =
        runtime::image_options(edf::load_site(edf::default_site_directory(variables)), variables);
    if (!store.empty()) {
        options.import_store = runtime::store_directory(store);
        options.unsearched_stores = std::exchange(options.stores, {options.import_store});
        auto& kind = options.store_kinds[options.import_store];
        if (kind == parallax::StoreKind::personal || kind == parallax::StoreKind::added) {
            kind = parallax::StoreKind::chosen;
        }
    }
    if (!share.empty()) {
        options.audience = share == "all"     ? Audience::everyone
                           : share == "group" ? Audience::group
                                              : Audience::owner;
    }
    return options;
}

std::optional<parallax::Store> store_to_change(const parallax::Options& options, bool named) {
    if (options.import_store.empty()) {
        throw Error("you have no store", "give --store DIR, or set EDF_IMAGESTORE to a directory");
    }
    if (named && access((options.import_store + "/.").c_str(), F_OK) != 0) {
        throw SystemError("cannot open the store " + quote(options.import_store));
    }
    parallax::sarus::refuse_store(options.import_store);
    return parallax::Store::open(options.import_store, options);
}

std::vector<parallax::Store> stores_to_read(const parallax::Options& options, bool named) {
    if (!named) {
        return parallax::Search(options).stores();
    }
    const auto store = store_to_change(options, named);
    return store ? std::vector{*store} : std::vector<parallax::Store>();
}

int interruptibly(const std::function<int()>& body) {
    for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
        struct sigaction action {};
        sigaction(number, nullptr, &action);
        if (action.sa_handler != SIG_IGN) {
            action.sa_handler = on_signal;
            action.sa_flags = SA_RESETHAND | SA_RESTART;
            sigaction(number, &action, nullptr);
        }
    }
    // A limit on file size then gives an error like any full disk.
    std::signal(SIGXFSZ, SIG_IGN);
    int status = 1;
    try {
        status = body();
    } catch (const Error&) {
        if (caught_signal == 0) {
            throw;
        }
    }
    if (caught_signal != 0) {
        std::fflush(stdout);
        std::raise(caught_signal);
    }
    return status;
}

int for_each_word(const std::vector<std::string>& words,
                  const std::function<void(const std::string&)>& action) {
    int status = 0;
    for (const std::string& word : words) {
        try {
            action(word);
            std::fflush(stdout);
        } catch (const UsageError&) {
            throw;
        } catch (const Error& error) {
            parallax::throw_if_interrupted();
            report_error(error);
            status = 1;
        }
    }
    return status;
}

}  // namespace brolga::ctl
