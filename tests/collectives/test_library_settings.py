"""What `metaroce run` and `metaroce env` tell the collective libraries."""

import os
import subprocess

import pytest

SUPPLIED = {
    "UCX_TLS": "^tcp",
    "OMPI_MCA_pml": "ucx",
    "OMPI_MCA_opal_common_ucx_devices": "any",
    "NCCL_IB_HCA": "metaroce_,mroce",
    "NCCL_NET_GDR_LEVEL": "LOC",
}


@pytest.fixture(params=['"$0" run -- env -0', 'eval "$("$0" env)" && env -0'], ids=["run", "env"])
def variables(request, metaroce, tmp_path):
    def get(**own):
        env = {**os.environ, "HOME": str(tmp_path), **own}
        argv = ["sh", "-c", request.param, metaroce]
        output = subprocess.check_output(argv, env=env, cwd=tmp_path, text=True)
        return dict(line.split("=", 1) for line in output.split("\0") if line)

    return get


def test_they_are_supplied(variables):
    assert SUPPLIED.items() <= variables().items()


@pytest.mark.parametrize("value", ["mine", ""])
def test_a_users_variable_stays(variables, value):
    own = dict.fromkeys(SUPPLIED, value)
    assert own.items() <= variables(**own).items()


def test_a_users_variable_under_another_name_stays(variables):
    assert "OMPI_MCA_opal_common_ucx_devices" not in variables(OMPI_MCA_pml_ucx_devices="mlx*")


def test_a_users_file_is_not_overridden(variables, tmp_path):
    (tmp_path / ".openmpi").mkdir()
    (tmp_path / ".openmpi/mca-params.conf").write_text("# opal_common_ucx_devices = mlx*\n\tpml = ob1")
    (tmp_path / "ucx.conf").write_text("UCX_TLS=all\n")
    (tmp_path / "my nccl").write_text("NCCL_IB_HCA=mlx5\nNCCL_NET_GDR_LEVELS=2\n")
    (tmp_path / ".nccl.conf").mkdir()
    missing = SUPPLIED.keys() - variables(NCCL_CONF_FILE=str(tmp_path / "my nccl")).keys()
    assert missing == {"OMPI_MCA_pml", "UCX_TLS", "NCCL_IB_HCA"}
