"""The routes of the loopback Hub that `push_to_hub` needs, for a repository that exists."""

import base64
import json

from tests.loopback_hub import LFS_SUFFIXES, json_reply


class PushDesk:
    def __init__(self, hub):
        self.hub, self.uploads = hub, {}

    def answer(self, request, headers, body):
        """None for a request that is no part of a push."""
        if request.path == "/api/validate-yaml":
            return json_reply({})
        if request.route == "preupload":
            return json_reply({"files": list(map(_with_upload_mode, json.loads(body)["files"]))})
        if request.path.endswith("/lfs/objects/batch"):
            return json_reply({"objects": list(map(self._with_address, json.loads(body)["objects"]))})
        if request.path.startswith("/upload/"):
            self.uploads[request.path.removeprefix("/upload/")] = body
            return json_reply({})
        return self._commit(request.repo, body) if request.route == "commit" else None

    def _with_address(self, upload):
        return upload | {"actions": {"upload": {"href": f"{self.hub.url}/upload/{upload['oid']}"}}}

    def _commit(self, repo, body):
        files = dict(self.hub.commits[repo, self.hub.refs[repo, "main"]])
        for line in map(json.loads, body.splitlines()):
            change = line["value"]
            if line["key"] == "file":
                files[change["path"]] = base64.b64decode(change["content"])
            elif line["key"] == "lfsFile":
                files[change["path"]] = self.uploads[change["oid"]]
            elif line["key"] == "deletedFile":
                del files[change["path"]]
        sha = self.hub.commit(repo, files)
        return json_reply({"commitOid": sha, "commitUrl": f"{self.hub.url}/datasets/{repo}/commit/{sha}"})


def _with_upload_mode(file):
    mode = "lfs" if file["path"].endswith(LFS_SUFFIXES) else "regular"
    return file | {"uploadMode": mode, "shouldIgnore": False}
