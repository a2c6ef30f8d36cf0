/* Modules. XLA keeps a program's constants in their globals, outside its allocator, and checks
   each one's size. A compiled module is an ELF file, whose symbol table has them. */
#include "virtual.h"

#include <elf.h>
#include <stdlib.h>
#include <string.h>

struct global {
    size_t offset;
    size_t size;
    struct global *next;
    char name[];
};

struct module {
    struct global *globals;
    char *block; /* of them all, once one is asked for */
    size_t size;
};

enum { ALIGNMENT = 256 };

static void list_globals(struct module *module, const char *image) {
    const Elf64_Ehdr *header = (const void *)image;
    const Elf64_Shdr *sections = (const void *)(image + header->e_shoff);
    for (const Elf64_Shdr *table = sections; table < sections + header->e_shnum; table++) {
        const Elf64_Sym *symbols = (const void *)(image + table->sh_offset);
        size_t count = table->sh_type == SHT_SYMTAB ? table->sh_size / sizeof *symbols : 0;
        for (const Elf64_Sym *symbol = symbols; symbol < symbols + count; symbol++) {
            if (ELF64_ST_TYPE(symbol->st_info) == STT_FUNC || !symbol->st_size) continue;
            const char *name = image + sections[table->sh_link].sh_offset + symbol->st_name;
            struct global *global = malloc(sizeof *global + strlen(name) + 1);
            if (!global) abort();
            *global = (struct global){module->size, symbol->st_size, module->globals};
            strcpy(global->name, name);
            module->globals = global;
            module->size += round_up(symbol->st_size, ALIGNMENT);
        }
    }
}

int cuModuleLoad(struct module **module) {
    return (*module = calloc(1, sizeof **module)) ? SUCCESS : OUT_OF_MEMORY;
}

int cuModuleLoadData(struct module **module, const char *image) {
    if (cuModuleLoad(module)) return OUT_OF_MEMORY;
    if (serves_by_name && image && !strncmp(image, ELFMAG, SELFMAG)) list_globals(*module, image);
    return SUCCESS;
}
SAME_AS(cuModuleLoadData, cuModuleLoadDataEx, cuModuleLoadFatBinary);

int cuLibraryGetModule(struct module **module) { return cuModuleLoad(module); }

int cuModuleGetGlobal_v2(void **start, size_t *size, struct module *module, const char *name) {
    struct global *global = module->globals;
    while (global && strcmp(global->name, name)) global = global->next;
    if (!global) return serves_by_name ? NOT_FOUND : refuse(__func__, NOT_SUPPORTED);
    if (!module->block && allocate_device((void **)&module->block, module->size, NULL))
        return OUT_OF_MEMORY;
    if (start) *start = module->block + global->offset;
    if (size) *size = global->size;
    return SUCCESS;
}

int cuModuleUnload(struct module *module) {
    if (!module) return INVALID_VALUE;
    for (struct global *global; (global = module->globals); free(global))
        module->globals = global->next;
    free_device(module->block);
    return free(module), SUCCESS;
}
