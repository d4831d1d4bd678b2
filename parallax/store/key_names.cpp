#include "parallax/store/key_names.hpp"

#include "parallax/oci/reference.hpp"

namespace brolga::parallax {

namespace {

constexpr std::string_view prefix = "derived:";
constexpr size_t short_size = prefix.size() + 12;

}  // namespace

std::string name_for_key(const std::string& key) {
    return std::string(prefix) + digest_hex("sha256:" + key);
}

bool is_key_name(const std::string& word) {
    return word.starts_with(prefix) && word.size() >= short_size &&
           word.find_first_not_of("0123456789abcdef", prefix.size()) == std::string::npos;
}

std::string short_name(const std::string& name) {
    return is_key_name(name) ? name.substr(0, short_size) : name;
}

}  // namespace brolga::parallax
