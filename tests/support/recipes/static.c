// Prints who runs it, and then each argument on a line of its own.
#include <stdio.h>
#include <unistd.h>

int main(int argc, char** argv) {
    printf("static app: uid %u\n", getuid());
    for (int i = 1; i < argc; ++i) {
        puts(argv[i]);
    }
    return 0;
}
