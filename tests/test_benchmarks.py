from benchmarks import gpu


def test_the_gpu_command_runs_at_a_tiny_size(capsys):
    gpu.main(["--tiny"])
    printed = capsys.readouterr().out
    assert printed.count("bf16 against fp32") == 2
    assert printed.count("LoRA True") == 2
    assert "| training step | stock Longformer |" in printed
