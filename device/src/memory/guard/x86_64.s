# Leaf routines that never move rsp, so that ferroce_guarded_fault can return for any of them.

.pushsection .text.ferroce_guarded, "ax", @progbits

.macro routine name
    .p2align 5
    .globl \name
    .hidden \name
    .type \name, @function
\name:
    endbr64
.endm

# Copies rdx bytes, between one and two times `width`, as two pieces that may overlap.
.macro both_ends move, first, last, width
    \move \first, [rsi]
    \move \last, [rsi + rdx - \width]
    \move [rdi], \first
    \move [rdi + rdx - \width], \last
    ret
.endm

.cfi_startproc

routine ferroce_guarded_copy
    xor eax, eax
    cmp rdx, 16
    ja 4f
    cmp edx, 8
    jb 2f
    both_ends mov, rcx, r8, 8
2:  cmp edx, 4
    jb 3f
    both_ends mov, ecx, r8d, 4
3:  cmp edx, 1
    jbe 7f
    both_ends mov, cx, r8w, 2
7:  jb 8f
    movzx ecx, byte ptr [rsi]
    mov [rdi], cl
8:  ret
4:  cmp rdx, 32
    ja 5f
    both_ends movups, xmm0, xmm1, 16
5:  cmp rdx, 64
    ja 6f
    movups xmm2, [rsi + 16]
    movups xmm3, [rsi + rdx - 32]
    movups [rdi + 16], xmm2
    movups [rdi + rdx - 32], xmm3
    both_ends movups, xmm0, xmm1, 16
6:  mov rcx, rdx
    rep movsb
    ret

# Copies at least 32 bytes: an unaligned head, aligned stores, an unaligned tail.
routine ferroce_guarded_copy_avx2
    vmovdqu ymm0, [rsi]
    vmovdqu [rdi], ymm0
    mov ecx, edi
    not ecx
    and ecx, 31
    inc ecx
    lea rax, [rcx + 128]
    cmp rax, rdx
    ja 3f
    .p2align 5
2:  vmovdqu ymm0, [rsi + rcx]
    vmovdqu ymm1, [rsi + rcx + 32]
    vmovdqu ymm2, [rsi + rcx + 64]
    vmovdqu ymm3, [rsi + rcx + 96]
    vmovdqu [rdi + rcx], ymm0
    vmovdqu [rdi + rcx + 32], ymm1
    vmovdqu [rdi + rcx + 64], ymm2
    vmovdqu [rdi + rcx + 96], ymm3
    mov rcx, rax
    add rax, 128
    cmp rax, rdx
    jbe 2b
3:  cmp rcx, rdx
    je 6f
    sub rdx, 32
    jmp 5f
4:  vmovdqu ymm0, [rsi + rcx]
    vmovdqu [rdi + rcx], ymm0
    add rcx, 32
5:  cmp rcx, rdx
    jb 4b
    vmovdqu ymm0, [rsi + rdx]
    vmovdqu [rdi + rdx], ymm0
6:  xor eax, eax
    vzeroupper
    ret

# Copies at least 8 bytes. A CPU without AVX2 is usually an emulated one, which waits for each cache
# line in turn and ignores prefetches, so a byte of every line goes first: those misses overlap.
routine ferroce_guarded_copy_words
    mov rcx, rdx
    and rcx, -1024
    jz 3f
    lea r8, [rsi + rcx]
    mov r9, rsi
    mov r10, rdi
2:  .irp line, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    movzx eax, byte ptr [r9 + 64 * \line]
    mov [r10 + 64 * \line], al
    .endr
    add r9, 1024
    add r10, 1024
    cmp r9, r8
    jb 2b
3:  mov rax, [rsi + rdx - 8]
    mov [rdi + rdx - 8], rax
    mov rcx, rdx
    shr rcx, 3
    rep movsq
    xor eax, eax
    ret

# Copies whole lines. The fence keeps these stores before the one that publishes them.
routine ferroce_guarded_copy_past_cache
    xor eax, eax
2:  .irp part, 0, 1, 2, 3
    movups xmm\part, [rsi + rax + 16 * \part]
    .endr
    .irp part, 0, 1, 2, 3
    movntps [rdi + rax + 16 * \part], xmm\part
    .endr
    add rax, 64
    cmp rax, rdx
    jb 2b
    sfence
    xor eax, eax
    ret

routine ferroce_guarded_publish
    xor eax, eax
    cmp edx, 8
    jne 2f
    mov rcx, [rsi]
    mov [rdi], rcx
    ret
2:  cmp edx, 2
    ja 4f
    je 3f
    movzx ecx, byte ptr [rsi]
    mov [rdi], cl
    ret
3:  movzx ecx, word ptr [rsi]
    mov [rdi], cx
    ret
4:  mov ecx, [rsi]
    mov [rdi], ecx
    ret

routine ferroce_guarded_fetch_add
    lock xadd [rdi], rsi
    mov [rdx], rsi
    xor eax, eax
    ret

routine ferroce_guarded_compare_swap
    mov rax, rsi
    lock cmpxchg [rdi], rdx
    mov [rcx], rax
    xor eax, eax
    ret

routine ferroce_guarded_fault
    mov eax, 1
    ret

.cfi_endproc

.purgem routine
.purgem both_ends
.popsection
