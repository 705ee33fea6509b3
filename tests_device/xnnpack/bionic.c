// What ONNX Runtime's Android library needs of bionic, where glibc lacks it or differs.
#define _GNU_SOURCE
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

char __sF[3][152];

int *__errno(void) { return &errno; }
size_t __strlen_chk(const char *text, size_t limit) { return strnlen(text, limit); }
char *__gnu_strerror_r(int code, char *text, size_t size) { return strerror_r(code, text, size); }
int __system_property_get(const char *name, char *value) { return *value = 0; }
void android_set_abort_message(const char *text) { puts(text); }
int __android_log_write(int level, const char *tag, const char *text) { return puts(text); }
int __android_log_print(int level, const char *tag, const char *form, ...) { return puts(form); }
int __android_log_vprint(int level, const char *tag, const char *form, va_list rest) { return puts(form); }

// Only its network code calls these.
void __FD_SET_chk(void) { abort(); }
void __FD_ISSET_chk(void) { abort(); }

// bionic numbers these questions in its own way.
long sysconf(int question) {
  if (question == 0x27 || question == 0x28) return getpagesize();
  return question == 0x60 || question == 0x61 ? 1 : -1;  // The processors.
}
