"""The fix for a launch-bound `generate()` of Hugging Face Transformers."""

import torch
from harness import case
from transformers import LlamaConfig, LlamaForCausalLM
from with_torch import main


@case("launch-bound")
def static_cache():
    config = LlamaConfig(vocab_size=1000, hidden_size=256, intermediate_size=512, num_hidden_layers=2)
    model, prompt = LlamaForCausalLM(config).cuda().eval(), torch.randint(3, 1000, (1, 16)).cuda()
    options = {"max_new_tokens": 12, "min_new_tokens": 12, "do_sample": False, "pad_token_id": 0}

    def fixed():
        # example: static-cache
        tokens = model.generate(prompt, cache_implementation="static", **options)
        # end
        return [tokens]

    return lambda: [model.generate(prompt, **options)], fixed


if __name__ == "__main__":
    main()
