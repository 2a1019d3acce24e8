// The least that the ITT API accepts as a collector: it prints tf_cpuopt's tasks.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
  int flags;
  char unused[64];
} Domain;

typedef struct {
  unsigned long long parts[3];
} Id;

typedef struct {
  const char* text;
  char unused[64];
} StringHandle;

const char* __itt_api_version(void) { return "collector"; }

Domain* __itt_domain_create(const char* name) {
  Domain* domain = calloc(1, sizeof(Domain));
  domain->flags = strcmp(name, "tf_cpuopt") == 0;
  return domain;
}

StringHandle* __itt_string_handle_create(const char* text) {
  StringHandle* handle = calloc(1, sizeof(StringHandle));
  handle->text = strdup(text);
  return handle;
}

void __itt_task_begin(const Domain* domain, Id task, Id parent, const StringHandle* name) {
  printf("begin %s\n", name->text);
}
void __itt_task_end(const Domain* domain) { printf("end\n"); }
