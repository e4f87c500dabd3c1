// Lays out an object's sections one after another, and resolves the distances between them.
#include "codegen/cpu/relocate.h"

#include "base/integer.h"

#include <assert.h>
#include <elf.h>
#include <string.h>

enum {
    NOT_PLACED = -1
};

typedef struct {
    const Text *object;
    Text *blob;
    int section_count;
    Elf64_Shdr *sections;
    int64_t *places; // For each section: where it is in the blob, or NOT_PLACED.
    size_t symbol_count;
    const Elf64_Sym *symbols;
    const char *symbol_names;
} Linker;

static const char *bytes_at(const Linker *linker, uint64_t offset, uint64_t size) {
    assert(offset <= linker->object->length && size <= linker->object->length - offset);
    return linker->object->data + offset;
}

static const char *contents(const Linker *linker, const Elf64_Shdr *section) {
    return bytes_at(linker, section->sh_offset, section->sh_size);
}

// A copy, because tables in the object need not be aligned in memory.
static const void *table(const Linker *linker, const Elf64_Shdr *section) {
    return arena_copy(linker->blob->arena, contents(linker, section), section->sh_size);
}

static void read_headers(Linker *linker) {
    Elf64_Ehdr header;
    memcpy(&header, bytes_at(linker, 0, sizeof header), sizeof header);
    assert(!memcmp(header.e_ident, ELFMAG, SELFMAG) && header.e_machine == EM_X86_64);
    size_t size = header.e_shnum * sizeof(Elf64_Shdr);
    Arena *arena = linker->blob->arena;
    linker->section_count = header.e_shnum;
    linker->sections = arena_copy(arena, bytes_at(linker, header.e_shoff, size), size);
    linker->places = NEW(arena, int64_t, header.e_shnum);
    for (int i = 0; i < linker->section_count; i++) {
        const Elf64_Shdr *section = &linker->sections[i];
        if (section->sh_type == SHT_SYMTAB) {
            linker->symbols = table(linker, section);
            linker->symbol_count = section->sh_size / sizeof(Elf64_Sym);
            linker->symbol_names = contents(linker, &linker->sections[section->sh_link]);
        }
    }
}

static bool place_sections(Linker *linker, Error *error) {
    Text *blob = linker->blob;
    for (int i = 0; i < linker->section_count; i++) {
        const Elf64_Shdr *section = &linker->sections[i];
        linker->places[i] = NOT_PLACED;
        if (!(section->sh_flags & SHF_ALLOC) || section->sh_type == SHT_X86_64_UNWIND) {
            continue;
        }
        if (section->sh_flags & SHF_WRITE) {
            return FAIL(error, "the CPU code needs writable data");
        }
        while (section->sh_addralign && blob->length % section->sh_addralign) {
            text_append(blob, "", 1);
        }
        linker->places[i] = (int64_t)blob->length;
        text_append(blob, contents(linker, section), section->sh_size);
    }
    if (blob->length > INT32_MAX) {
        return FAIL(error, "the CPU code is larger than 2 GiB");
    }
    return true;
}

// Where the symbol is in the blob, or NOT_PLACED.
static int64_t symbol_place(const Linker *linker, const Elf64_Sym *symbol) {
    if (symbol->st_shndx >= linker->section_count ||
        linker->places[symbol->st_shndx] == NOT_PLACED) {
        return NOT_PLACED;
    }
    return linker->places[symbol->st_shndx] + (int64_t)symbol->st_value;
}

static bool apply_relocations(const Linker *linker, const Elf64_Shdr *section, Error *error) {
    const Elf64_Rela *relocations = table(linker, section);
    for (size_t i = 0; i < section->sh_size / sizeof *relocations; i++) {
        const Elf64_Rela *relocation = &relocations[i];
        assert(ELF64_R_SYM(relocation->r_info) < linker->symbol_count);
        const Elf64_Sym *symbol = &linker->symbols[ELF64_R_SYM(relocation->r_info)];
        int64_t target = symbol_place(linker, symbol);
        if (target == NOT_PLACED) {
            return FAIL(error, "the CPU code needs the outside symbol '%s'",
                        linker->symbol_names + symbol->st_name);
        }
        unsigned kind = ELF64_R_TYPE(relocation->r_info);
        if (kind != R_X86_64_PC32 && kind != R_X86_64_PLT32) {
            return FAIL(error, "the CPU code has a relocation of the unsupported kind %u", kind);
        }
        int64_t place = linker->places[section->sh_info] + (int64_t)relocation->r_offset;
        int32_t distance = (int32_t)(target + relocation->r_addend - place);
        memcpy(linker->blob->data + place, &distance, sizeof distance);
    }
    return true;
}

static bool find_function(const Linker *linker, const char *name, uint32_t *offset, Error *error) {
    for (size_t i = 0; i < linker->symbol_count; i++) {
        const Elf64_Sym *symbol = &linker->symbols[i];
        if (ELF64_ST_TYPE(symbol->st_info) == STT_FUNC &&
            !strcmp(linker->symbol_names + symbol->st_name, name)) {
            *offset = (uint32_t)symbol_place(linker, symbol);
            return true;
        }
    }
    return FAIL(error, "the CPU code has no function '%s'", name);
}

bool relocate_object(const Text *object, const Strings *names, Text *blob, uint32_t *offsets,
                     Error *error) {
    Linker linker = {.object = object, .blob = blob};
    read_headers(&linker);
    if (!place_sections(&linker, error)) {
        return false;
    }
    for (int i = 0; i < linker.section_count; i++) {
        const Elf64_Shdr *section = &linker.sections[i];
        if (section->sh_type == SHT_RELA && linker.places[section->sh_info] != NOT_PLACED &&
            !apply_relocations(&linker, section, error)) {
            return false;
        }
    }
    for (int32_t i = 0; i < names->count; i++) {
        if (!find_function(&linker, names->items[i], &offsets[i], error)) {
            return false;
        }
    }
    return true;
}
