#include "base/file.h"

#include <criterion/criterion.h>
#include <dirent.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

// Each test is a process of its own, and works in a folder of its own.
static void enter_folder(void) {
    char path[] = BUILD_DIR "/file-test-XXXXXX";
    cr_assert(mkdtemp(path) && chdir(path) == 0);
}

static void remove_folder(void) {
    char path[4096];
    unlink("file");
    unlink("link");
    if (getcwd(path, sizeof path)) {
        rmdir(path);
    }
}

TestSuite(file, .init = enter_folder, .fini = remove_folder);

static int count_files(void) {
    DIR *folder = opendir(".");
    int count = 0;
    for (struct dirent *entry; folder && (entry = readdir(folder));) {
        count += entry->d_name[0] != '.';
    }
    return folder && closedir(folder) == 0 ? count : -1;
}

static bool holds(const char *path, const char *expected) {
    char *data;
    size_t size;
    Error error;
    bool same = file_read(path, 100, &data, &size, &error) && size == strlen(expected) &&
                strcmp(data, expected) == 0;
    free(data);
    return same;
}

Test(file, changes_only_at_the_commit) {
    Error error;
    OutputFile file;
    cr_assert(file_write("file", "old", 3, &error));
    for (int commits = 0; commits < 2; commits++) {
        cr_assert(output_open(&file, "file", &error));
        fputs("newer", file.stream);
        fflush(file.stream);
        cr_expect(holds("file", "old"));
        if (commits) {
            cr_expect(output_commit(&file, &error));
        } else {
            output_discard(&file);
        }
        cr_expect(holds("file", commits ? "newer" : "old") && count_files() == 1);
    }
}

Test(file, survives_a_write_that_fails_half_way) {
    static const char large[1 << 16];
    Error error;
    cr_assert(file_write("file", "old", 3, &error));
    struct rlimit usual;
    getrlimit(RLIMIT_FSIZE, &usual);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){1000, usual.rlim_max});
    // The first fails while writing, and the second only when the stream is flushed.
    bool written =
        file_write("file", large, sizeof large, &error) || file_write("file", large, 2000, &error);
    setrlimit(RLIMIT_FSIZE, &usual);
    cr_assert_not(written);
    cr_expect_str_eq(error.message, "cannot write file: File too large");
    cr_expect(holds("file", "old") && count_files() == 1);
}

Test(file, is_written_through_a_link) {
    Error error;
    cr_assert(file_write("file", "old", 3, &error) && symlink("file", "link") == 0);
    cr_assert(file_write("link", "new", 3, &error));
    struct stat status;
    cr_expect(holds("file", "new") && lstat("link", &status) == 0 && S_ISLNK(status.st_mode));
}

Test(file, errors_name_the_file_and_the_cause) {
    char *data;
    size_t size;
    Error error;
    cr_expect_not(file_read("file", 100, &data, &size, &error));
    cr_expect_str_eq(error.message, "cannot read file: No such file or directory");
    cr_expect_not(file_read(".", 100, &data, &size, &error));
    cr_expect_str_eq(error.message, "cannot read .: Is a directory");
    cr_expect_not(file_write("no/file", "", 0, &error));
    cr_expect_str_eq(error.message, "cannot write no/file: No such file or directory");
    cr_assert(file_write("file", "four", 4, &error));
    cr_expect_not(file_read("file", 3, &data, &size, &error));
    cr_expect_str_eq(error.message, "cannot read file: it is larger than the limit of 3 bytes");
}

Test(file, a_killed_writer_s_temporary_goes_and_a_live_one_stays) {
    Error error;
    OutputFile live;
    cr_assert(file_write("file.1-0.partial", "", 0, &error) &&
              file_write("file.mine.partial", "", 0, &error) && output_open(&live, "file", &error));
    cr_assert(file_write("file", "first", 5, &error) && access("file.1-0.partial", F_OK) != 0);
    cr_assert(fputs("second", live.stream) >= 0 && output_commit(&live, &error));
    cr_assert(holds("file", "second") && unlink("file.mine.partial") == 0 && count_files() == 1);
}
