// probe LIBRARY...: loads each, and prints what its function `who` returns, or else its path.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>

int main(int argc, char** argv) {
    for (int index = 1; index < argc; ++index) {
        void* library = dlopen(argv[index], RTLD_NOW);
        if (!library) {
            fprintf(stderr, "%s\n", dlerror());
            return 1;
        }
        const char* (*who)(void) = (const char* (*)(void))dlsym(library, "who");
        struct link_map* loaded = NULL;
        dlinfo(library, RTLD_DI_LINKMAP, &loaded);
        puts(who ? who() : loaded->l_name);
    }
    return 0;
}
