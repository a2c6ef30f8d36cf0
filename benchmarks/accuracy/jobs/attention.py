"""Two steps of attention alone, so that nothing else hides what its kernel takes."""

import sys

import torch

dtype = getattr(torch, sys.argv[1])
batch, heads, key_heads, rows, size = map(int, sys.argv[2:7])
query, key, value = (
    torch.empty(batch, count, rows, size, dtype=dtype, device="cuda", requires_grad=True)
    for count in (heads, key_heads, key_heads)
)
options = {"enable_gqa": True} if key_heads != heads else {}
if "mask" in sys.argv:
    options["attn_mask"] = torch.ones(batch, 1, rows, rows, dtype=torch.bool, device="cuda")
for _ in range(2):
    torch.nn.functional.scaled_dot_product_attention(query, key, value, **options).sum().backward()
