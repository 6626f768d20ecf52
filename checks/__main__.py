from threedcs_common import launch

if __name__ == "__main__":
    launch.check()
