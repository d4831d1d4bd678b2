// locate LIBRARY:SYMBOL...: loads each library, and prints the inode and the real path of the file
// that defines the symbol.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

int main(int argc, char** argv) {
    for (int index = 1; index < argc; ++index) {
        void* library = dlopen(strsep(&argv[index], ":"), RTLD_NOW);
        void* symbol = library ? dlsym(library, argv[index]) : NULL;
        Dl_info found;
        struct stat file;
        if (!symbol || !dladdr(symbol, &found) || stat(found.dli_fname, &file) != 0) {
            fprintf(stderr, "%s\n", dlerror());
            return 1;
        }
        printf("%lu %s\n", (unsigned long)file.st_ino, realpath(found.dli_fname, NULL));
    }
    return 0;
}
