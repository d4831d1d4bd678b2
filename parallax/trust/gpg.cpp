#include "parallax/trust/gpg.hpp"

#include <map>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/text.hpp"

namespace brolga::parallax {

namespace {

/// The words after each keyword, as doc/DETAILS in GnuPG's source describes them.
using Status = std::multimap<std::string, std::vector<std::string>>;

Status parse_status(const std::string& text) {
    Status status;
    for (const std::string& line : split(text, '\n')) {
        const std::vector<std::string> words = split(line, ' ');
        if (words.size() >= 2 && words[0] == "[GNUPG:]") {
            status.emplace(words[1], std::vector(words.begin() + 2, words.end()));
        }
    }
    return status;
}

std::string why_not(const Status& status) {
    for (const auto& [keyword, problem] :
         {std::pair("NO_PUBKEY", "it was made by another key"),
          {"BADSIG", "it has been altered since it was made by the key"},
          {"REVKEYSIG", "it was made by the revoked key"},
          {"EXPKEYSIG", "it was made by the expired key"},
          {"EXPSIG", "it has expired; its key is"},
          {"ERRSIG", "GnuPG does not accept its algorithm, or its date, for the key"}}) {
        if (const auto line = status.find(keyword); line != status.end() && !line->second.empty()) {
            return problem + (" " + quote(line->second[0]));
        }
    }
    return "it is not an OpenPGP message of at most 1 MiB with one signature";
}

}  // namespace

GpgKeyring::GpgKeyring(const std::vector<KeySource>& keys) {
    if (!find_program("gpg", system_path)) {
        throw Error("\"signedBy\" needs the program gpg, which is not installed",
                    "install GnuPG on this node");
    }
    for (const KeySource& key : keys) {
        if (!parse_status(gpg({"--import"}, key.read()).err).contains("IMPORT_OK")) {
            throw Error(key.label() + " holds no OpenPGP public key",
                        "write one with \"gpg --export\"");
        }
    }
}

Output GpgKeyring::gpg(const std::vector<std::string>& arguments, std::string_view input) const {
    // On a descriptor of their own, status lines cannot be imitated by text in a message.
    const Fd status = make_memory_file();
    Command command{.argv = {"gpg", "--no-options", "--homedir", home_.path(), "--batch",
                             "--no-tty", "--no-autostart", "--no-auto-key-retrieve", "--lock-never",
                             "--trust-model=always", "--status-fd=3"},
                    .fds = {{3, status.get()}}};
    command.argv.insert(command.argv.end(), arguments.begin(), arguments.end());
    Output output = run(std::move(command), Deadline::after(std::chrono::seconds(20)), input);
    log::debug(trim(output.err));
    output.err = read_tail(status.get(), 1 << 20);
    return output;
}

GpgKeyring::Message GpgKeyring::open(std::string_view signed_message) const {
    // Podman takes only binary messages. Text around an armoured one is not signed.
    if (signed_message.empty() || static_cast<unsigned char>(signed_message[0]) < 0x80) {
        throw Error(why_not({}));
    }
    const Output output = gpg({"--max-output=1048576", "--output=-", "--verify"}, signed_message);
    const Status status = parse_status(output.err);
    for (const char* keyword : {"NEWSIG", "GOODSIG", "VALIDSIG", "PLAINTEXT"}) {
        if (output.status != 0 || status.count(keyword) != 1) {
            throw Error(why_not(status));
        }
    }
    const std::vector<std::string>& good = status.find("GOODSIG")->second;
    const std::vector<std::string>& valid = status.find("VALIDSIG")->second;
    if (good.empty() || valid.empty()) {
        throw Error(why_not({}));
    }
    return {output.out, joined({good.begin() + 1, good.end()}, " "), valid.back()};
}

}  // namespace brolga::parallax
