classdef SonoLink < handle
    % Sends a scanner's data to sonoscannersrc, through libsono-link. Linux only; see also SonoTcp.
    %
    %   link = SonoLink('shm://scanner', description);
    %   ok = link.push(samples, sequence, time);   % both may be [] or omitted; time is in seconds
    %   link.close();                              % or link.abort(reason) after a failure
    %
    % A third argument is the shared key; the default is the environment variable SONO_LINK_KEY.
    % A link that is deleted without close() leaves the stream incomplete.
    % Build once, in this directory:  mex sono_link_mex.c -lsono-link
    % A missing or slow pipeline raises no error: push returns false, and `message` has the reason.

    properties
        timeout = 1;  % seconds that push may wait
    end
    properties (SetAccess = private)
        message = '';
        counts = [];  % sent, taken, waiting and lost
    end
    properties (Access = private)
        id = -1;
        description = [];
    end

    methods
        function self = SonoLink(uri, description, key)
            [code, self.message, self.counts, id] = sono_link_mex('open', char(uri));
            if code ~= 0
                error('sono:link', '%s', self.message);
            end
            self.id = id;
            if nargin > 2 && ~isempty(key) && ~self.call_mex('key', char(key))
                error('sono:link', '%s', self.message);
            end
            self.describe(description);
        end

        function ok = describe(self, description)
            % Sets the description, a struct, of subsequent buffers.
            self.description = description;
            ok = self.call_mex('describe', jsonencode(description), 5);
        end

        function ok = push(self, samples, sequence, time)
            if nargin < 3 || isempty(sequence), sequence = -1; end
            nanoseconds = -1;
            if nargin > 3 && ~isempty(time), nanoseconds = round(double(time) * 1e9); end
            values = sono_link_samples(samples, self.description);
            ok = self.call_mex('push', values, sequence, nanoseconds, self.timeout);
        end

        function ok = close(self)
            % Ends the stream, and waits until the pipeline has received every buffer.
            ok = self.id < 0 || self.call_mex('close', 5);
            self.id = -1;
        end

        function ok = abort(self, reason)
            % Ends the stream as failed. If the reason is '', the link only disconnects.
            ok = self.id < 0 || self.call_mex('abort', char(reason), 5);
            self.id = -1;
        end

        function delete(self)
            self.abort('');
        end
    end

    methods (Access = private)
        function ok = call_mex(self, command, varargin)
            [code, self.message, self.counts] = sono_link_mex(command, self.id, varargin{:});
            ok = code == 0;
        end
    end
end
