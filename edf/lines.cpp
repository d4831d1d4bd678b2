#include "edf/lines.hpp"

#include <iconv.h>

#include <memory>

#include "base/error.hpp"
#include "base/text.hpp"

namespace brolga::edf {

namespace {

std::string from_utf16(std::string text) {
    iconv_t opened = iconv_open("UTF-8", "UTF-16");
    std::string out(text.size() * 2, '\0');
    if (reinterpret_cast<intptr_t>(opened) != -1) {
        const std::unique_ptr<void, int (*)(iconv_t)> converter(opened, iconv_close);
        char* from = text.data();
        char* to = out.data();
        size_t unread = text.size();
        size_t room = out.size();
        if (iconv(opened, &from, &unread, &to, &room) != static_cast<size_t>(-1)) {
            return out.substr(0, out.size() - room);
        }
    }
    throw Error("the file looks like UTF-16, but cannot be read as that", "save it as UTF-8");
}

}  // namespace

std::vector<std::string> lines_of(std::string text) {
    if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) {
        text = from_utf16(std::move(text));
    }
    std::vector<std::string> lines =
        split(text, text.find('\n') != std::string::npos ? '\n' : '\r', true);
    for (std::string& line : lines) {
        line.erase(line.find_last_not_of('\r') + 1);
        while (line.starts_with("\xef\xbb\xbf")) {
            line.erase(0, 3);
        }
    }
    return lines;
}

}  // namespace brolga::edf
