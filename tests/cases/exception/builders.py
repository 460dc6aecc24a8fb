import numpy as np

from cases import case
from synth.exceptions import cast_arguments, write_fault, write_kernel

MIDNIGHT = 1_792_195_200 * 10**6


@case("exception", [], "shown")
def eight_devices_fail_across_midnight(root):
    for device in range(8):
        write_fault(root, cast_arguments(), MIDNIGHT + (device - 7) * 250_000, device=device)


@case("exception", [], "shown")
def one_device_fails_a_day_after_another(root):
    write_fault(root, cast_arguments(), MIDNIGHT - 80_000 * 10**6, device=1)
    write_fault(root, cast_arguments()[:1], MIDNIGHT + 3600 * 10**6, device=5)


@case("exception", "Cast", "inferred")
def of_two_kernels_one_fits_the_arguments(root):
    folder = write_fault(root, cast_arguments(np.nan), MIDNIGHT).parent
    write_kernel(folder, "Cast", ["float32"], "float16")
    write_kernel(folder, "Add", ["float32", "float32"], "float32")
